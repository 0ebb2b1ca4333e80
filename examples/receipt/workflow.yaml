# Read a receipt: loopwright run workflow.yaml --model PROVIDER:NAME [--input-file SCAN.png]
name: receipt
type: sequential
steps:
  - {type: function, call: steps.py:read_scan}
  - name: extract
    type: llm
    prompt: |-
      ${input}
      Copy the shop, every item and the total from this receipt, exactly as printed.
    output_type: steps.py:Receipt
    verify: steps.py:adds_up
    max_turns: 4
    max_failed_turns: null
