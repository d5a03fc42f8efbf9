# A small rule file: trimtab rules eval examples/relief.yaml examples/relief.csv
inputs:
  wait:
    range: [0, 2]
    terms:
      low: {trapezoid: [0, 0, 0.1, 0.3]}
      high: {triangle: [0.2, 2, 2]}
outputs:
  relief:
    range: [0, 1]
    terms:
      mild: {triangle: [0, 0, 0.5]}
      urgent: {triangle: [0.5, 1, 1]}
rules:
  - if wait is low then relief is mild
  - if wait is very high or wait is not low then relief is urgent with 0.8
