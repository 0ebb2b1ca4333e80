# Add up a CSV file of orders in batches: loopwright run workflow.yaml [--input ORDERS.csv]
name: orders
type: sequential
steps:
  - name: batches
    type: loop
    over: steps.py:read_orders
    batch_size: 5
    guards: # the most batches to take
      - {type: max_iterations, n: 1000000}
    accumulator: {type: merge, merge: steps.py:add}
    body:
      type: sequential
      steps:
        - type: map
          concurrency: 4
          continue_on_error: true
          body:
            type: sequential
            steps:
              - {type: function, call: steps.py:parse}
              - type: parallel
                agents:
                  - {type: function, call: steps.py:cents}
                  - {type: function, call: steps.py:region}
        - {type: function, call: steps.py:summarise}
  - {type: function, call: steps.py:require_orders}
