# Ask an unreliable test whether a number is prime, until the vote is settled: loopwright run workflow.yaml [--input-json 97]
name: voter
type: sequential
steps:
  - {type: function, call: steps.py:choose}
  - name: vote
    type: sample
    body: {type: function, call: steps.py:guess}
    until: {type: consensus, answer: verdict, confidence: 0.99}
    max_iterations: 200
    concurrency: 4
