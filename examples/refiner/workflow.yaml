# Refine a short document: loopwright run workflow.yaml --model ollama:qwen3 [--input DOCUMENT.txt]
name: refiner
type: sequential
steps:
  - {type: function, call: steps.py:read_draft}
  - name: refine
    type: loop
    body:
      type: sequential
      steps:
        - name: critique
          type: llm
          instructions: You are an editor. List the worst problems of spelling, grammar or tone, in a few words each.
          output_type: steps.py:Critique
          output_key: critique
          max_tokens: 400
          temperature: 0
        - name: rewrite
          type: llm
          instructions: You are an editor. Reply with the rewritten text only.
          prompt: |-
            Problems: ${state.critique.problems}

            Rewrite this in correct, formal English:
            ${loop.input}
          max_tokens: 1000
          temperature: 0
    until:
      type: llm
      prompt: Is this text clear, correct and ready to publish?
      max_tokens: 400
      temperature: 0
    max_iterations: 3
    accumulator: {type: best, by: steps.py:rank}
