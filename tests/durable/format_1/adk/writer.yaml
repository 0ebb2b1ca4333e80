name: writer
instruction: "Improve this poem about {topic}, or call exit_loop: {poem?}"
output_key: poem
tools:
  - name: exit_loop
