# Fit two Poisson rates to counts by EM: loopwright run workflow.yaml
name: mixture
type: sequential
steps:
  - {type: function, call: steps.py:first_guess}
  - name: fit
    type: loop
    body: {type: function, call: steps.py:em_pass}
    until: {type: convergence, method: distance, tolerance: 1e-6}
    accelerate: true
