# Fit a linear model to a CSV file: loopwright run workflow.yaml [--input DATA.csv --state target=COLUMN]
name: optimiser
type: sequential
state: {target: price} # the column to predict
steps:
  - {type: function, call: steps.py:prepare}
  - name: fit
    type: loop
    body: {type: function, call: steps.py:descend}
    params: {learning_rate: 0.1}
    adapt: steps.py:adapt_rate
    until:
      type: all # a loss can also stand still in a long, flat valley, so the slope must be gone too
      conditions:
        - {type: convergence, metric: loss, tolerance: 1e-12}
        - output.gradient_norm < 1e-10
    guards:
      - {type: max_iterations, n: 10000}
    accumulator:
      fit: {type: last}
      statistics: {type: statistical, track: [loss, gradient_norm]}
  - {type: function, call: steps.py:report}
