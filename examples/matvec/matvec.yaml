# trimtab experiment run matvec.yaml && trimtab experiment report matvec --html matvec.html
problem: Dense matrix-vector products
methods:
  openmp:
    build: cc -fopenmp {flags} matvec.c -o {build}/matvec
    run: "{build}/matvec {order} {size}"
factors:
  flags:                 # changing these takes a rebuild, so they are set for a whole plot
    levels: [-O1, -O2, [-O3, -march=native, -ffast-math]]
    plot: whole
  size: [200, 1000]
  order: [rows, columns]
  threads: [1, 2]
given: [size]
design: split-plot
blocks: 3
timeout: 60
responses:
  time:
  gflops: {output: 'GFLOP/s (\S+)', goal: max}
check: {output: 'sum (\S+)'}   # runs of one size must agree
