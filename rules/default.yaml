# Trimtab's shipped rules. To change them: `trimtab rules show > mine.yaml`, edit, then `--rules mine.yaml`.
# They are evaluated for each thread, rank or file. `trimtab metrics` describes the inputs.

inputs:
  wait:                     # under 0.1 when healthy; 0.5 each for two busy threads on one CPU
    range: [0, 1]
    terms: {high: {trapezoid: [0.1, 0.3, 1, 1]}}
  demand:
    range: [0, 1]
    terms: {some: {trapezoid: [0.02, 0.1, 1, 1]}}
  own_cpu_busy:             # a throttled thread waits too, but its CPU then sits idle
    range: [0, 1]
    terms: {full: {trapezoid: [0.7, 0.9, 1, 1]}}
  spare_cpu:
    range: [0, 1]
    terms: {idle: {trapezoid: [0.45, 0.75, 1, 1]}}
  remote_spare_cpu:
    range: [0, 1]
    terms: {idle: {trapezoid: [0.45, 0.75, 1, 1]}}
  spare_core:
    range: [0, 1]
    missing: 0
    terms: {idle: {trapezoid: [0.6, 0.9, 1, 1]}}
  runnable_per_cpu:
    range: [0, 4]
    terms: {excessive: {trapezoid: [1.1, 1.4, 4, 4]}}
  runnable_threads:
    range: [0, 16384]
    terms: {any: {trapezoid: [0, 1, 16384, 16384]}}
  idle_share:
    range: [0, 1]
    terms: {high: {trapezoid: [0.2, 0.4, 1, 1]}}
  idle_cores:               # one thread on each core leaves half the CPUs idle, and is healthy
    range: [0, 1]
    missing: 1
    terms: {high: {trapezoid: [0.2, 0.4, 1, 1]}}
  mean_use:
    range: [0, 1]
    terms: {low: {trapezoid: [0, 0, 0.55, 0.75]}}
  gpu:
    range: [0, 1]
    terms: {held: {triangle: [0, 1, 1]}}
  quota_use:
    range: [0, 1]
    missing: 0              # no quota
    terms: {full: {trapezoid: [0.8, 0.95, 1, 1]}}
  throttled_share:
    range: [0, 1]
    missing: 0
    terms: {high: {trapezoid: [0.1, 0.4, 1, 1]}}
  memory_use:
    range: [0, 1]
    terms: {full: {trapezoid: [0.85, 0.95, 1, 1]}}
  memory_stall:
    range: [0, 1]
    terms: {high: {trapezoid: [0.03, 0.15, 1, 1]}}
  remote_share:             # a half when one thread wrote what two nodes' threads use
    range: [0, 1]
    missing: 0
    terms: {high: {trapezoid: [0.3, 0.45, 1, 1]}}
  blocked_share:
    range: [0, 1]
    terms: {high: {trapezoid: [0.2, 0.45, 1, 1]}}
  crowding:                 # 1.5 for two threads and a busy neighbour on two CPUs
    range: [0, 4]
    terms: {high: {trapezoid: [1.1, 1.3, 4, 4]}}
  excess_threads:           # one busy neighbour holds back a team of any size
    range: [0, 16384]
    missing: 0
    terms: {some: {trapezoid: [0.25, 0.45, 16384, 16384]}}
  confined_threads:
    range: [0, 16384]
    missing: 0
    terms: {some: {trapezoid: [0.5, 0.9, 16384, 16384]}}
  foreign_cpus:
    range: [0, 16384]
    terms: {some: {trapezoid: [0.3, 0.6, 16384, 16384]}}
  can_shrink:
    range: [0, 1]
    terms: {mostly: {trapezoid: [0.5, 0.8, 1, 1]}}
  can_stop_spin: &flag
    range: [0, 1]
    terms: {yes: {triangle: [0, 1, 1]}}
  can_limit_blas: *flag
  can_slice: *flag
  shrunk: *flag
  phase: {}                 # its terms are the names of the phases
  next_phase: {}
  lag: &lag
    range: [0, 1]
    terms: {high: {trapezoid: [0.15, 0.3, 1, 1]}}
  node_lag: *lag
  lost_share:
    metric: imbalance
    range: [0, 1]
    terms: {high: {trapezoid: [0.1, 0.25, 1, 1]}}
  left_class:
    metric: outlier
    range: [0, 1]
    terms: {yes: {triangle: [0, 1, 1]}}
  file_sequential: &likely
    range: [0, 1]
    terms: {likely: {trapezoid: [0.3, 0.8, 1, 1]}}
  file_strided: *likely
  file_random: *likely
  file_reading: *likely
  file_predictable:
    range: [0, 1]
    terms: {high: {trapezoid: [0.3, 0.6, 1, 1]}}
  file_stall:
    range: [0, 1]
    terms: {high: {trapezoid: [0.05, 0.15, 1, 1]}}
  file_request:
    range: [0, 1048576]
    terms: {small: {trapezoid: [0, 0, 16384, 262144]}}
  file_passes:
    range: [0, 4]
    terms: {single: {trapezoid: [0, 0, 1.1, 1.4]}}
  file_prefetching: *flag

outputs:
  stacked:
    when: wait is high and own_cpu_busy is full and spare_cpu is idle and quota_use is not full
    hold: 0.15              # two of the 100 ms polls
    rehold: 0.01            # one, where it has helped before
    cooldown: 0.5           # brief, since MPI_Init can put back a mask that it saved before the move
    actuator: pin
    finding: $sharers shared $cpus while $idle_cpus sat idle.
    advice: $cure

  working:                  # a repair hides its own symptom, so it is kept while the thread has work,
                            # and through a checkpoint, for the work that follows it
    when: demand is some or (phase is io and next_phase is not waiting)
    hold: 0
    renews: [pin, slice]

  stacked_across_numa:      # a moved thread's memory stays behind, but a CPU of its own is worth more
    when: wait is high and own_cpu_busy is full and spare_cpu is not idle and remote_spare_cpu is idle
    hold: 0.35
    actuator: pin
    finding: $sharers shared $cpus while $idle_cpus, on another NUMA node, sat idle.
    advice: $cure
    unless: stacked

  confined:                 # stacked on a busy machine, where no move would help
    when: confined_threads is some and demand is some and spare_cpu is not idle and remote_spare_cpu is not idle
    hold: 1
    finding: Its threads had to share $cpus, though it was given $given. The others were busy too.
    advice: $cure
    unless: [stacked, stacked_across_numa]

  packed_cores:
    when: spare_core is idle and wait is not high
    hold: 1
    actuator: pin
    finding: $tasks shared cores as hardware threads, while whole cores sat idle.
    advice: $cure
    unless: [stacked, stacked_across_numa]

  remote_memory:
    when: remote_share is high
    hold: 3
    scope: job
    finding: About $remote_share of its memory lay on other NUMA nodes than its busy threads, where it is slower to reach.
    advice: if memory's speed limits it, bind its threads, let each be the first to write its own data, and
      bind its memory to no other node; or else try numactl --interleave=all
    unless: [stacked, stacked_across_numa]

  # Where a CPU is spare, pinning is the cure. Where teams can shrink, that beats stopping the spin.
  teams_too_large:
    when: wait is high and (crowding is high or excess_threads is some) and spare_cpu is not idle and
      can_shrink is mostly
    hold: 0.35              # longer than most passing neighbours
    rehold: 0.05
    cooldown: 0.2
    scope: job
    actuator: threads
    finding: Its OpenMP teams were too large; they asked for $crowd.
    advice: $cure
    unless: confined

  spinning:
    when: wait is high and (crowding is high or excess_threads is some) and spare_cpu is not idle and
      can_stop_spin is yes and (can_shrink is not mostly or shrunk is yes)
    hold: 0.35
    rehold: 0.05
    cooldown: 0.2
    scope: job
    actuator: spin
    finding: Its threads spun while they waited for each other; it ran $crowd.
    advice: $cure
    unless: [teams_too_large, blas_too_large, confined]

  blas_too_large:
    when: wait is high and (crowding is high or excess_threads is some) and spare_cpu is not idle and
      can_limit_blas is yes
    hold: 0.35
    rehold: 0.05
    cooldown: 0.2
    scope: job
    actuator: blas
    finding: Its BLAS pools were too large; it ran $crowd.
    advice: $cure
    unless: confined

  competing:
    when: wait is high and (crowding is high or excess_threads is some) and spare_cpu is not idle and
      can_slice is yes and can_stop_spin is not yes and can_shrink is not mostly and can_limit_blas is not yes
    hold: 0.35
    cooldown: 0.2
    scope: job
    actuator: slice

  crowded:                  # the threads are given back when this ends
    when: crowding is high or (excess_threads is some and wait is high)
    hold: 0
    scope: job
    renews: [threads, spin, blas]

  contended:
    when: wait is high and (crowding is high or excess_threads is some) and foreign_cpus is some
    hold: 1
    scope: job
    finding: Other programs competed for its $given, and used about $foreign_cpus.
    advice: $cure
    unless: [teams_too_large, spinning, blas_too_large]

  oversubscribed:
    when: runnable_per_cpu is excessive and wait is high
    hold: 1
    scope: job
    finding: About $runnable_threads threads were runnable at once, on $given.
    advice: $cure
    unless: [teams_too_large, spinning, blas_too_large]

  unused_cpus:
    when: idle_share is high and idle_cores is high and mean_use is low and gpu is not held and
      throttled_share is not high and phase is not io
    hold: 2
    scope: job
    finding: The job left CPUs unused; it kept about $runnable_threads of its $given_count busy.
    advice: $cure
    unless: [stacked, stacked_across_numa, confined, packed_cores, oversubscribed, io_wait, teams_too_large, spinning, blas_too_large, contended]

  throttled:
    when: throttled_share is high
    hold: 0.5
    scope: job
    finding: Its CPU quota ran out, and throttled it, in $throttled_share of the quota's periods.
    advice: $cure

  memory_pressure:
    when: memory_use is full or memory_stall is high
    hold: 1
    scope: job
    finding: The job was under memory pressure, with $memory_use of what it may have in use.
    advice: ask for more memory, or run fewer ranks on each node

  io_wait:
    when: blocked_share is high
    hold: 1
    scope: job
    finding: $tasks waited for I/O about $blocked_share of the time.
    advice: read and write in larger blocks, sync less often, or use faster storage
    unless: foreseeable_reads

  straggler:
    when: lag is high and node_lag is not high
    hold: 3
    scope: ranks
    finding: $tasks held the job back; the others waited about $lag of the time, going by $evidence.
    advice: even out the work of $tasks, or find what slows it
    unless: [stacked, stacked_across_numa, contended, oversubscribed]

  slow_node:
    when: node_lag is high
    hold: 3
    scope: ranks
    finding: The ranks on $nodes held the job back; the others waited about $node_lag of the time, going by $evidence.
    advice: check the clock speed and the other load of $nodes, or run elsewhere
    unless: [stacked, stacked_across_numa, oversubscribed]

  imbalance:
    when: lost_share is high
    hold: 3
    scope: ranks
    finding: The work was uneven; the average rank waited about $lost_share of the time for the slowest, going by $evidence.
    advice: balance the work among the ranks, or use fewer
    unless: [straggler, slow_node, stacked, stacked_across_numa, contended, oversubscribed]

  outlier:
    when: left_class is yes
    hold: 20
    scope: ranks
    finding: $tasks stopped behaving like the others, most of all in $difference.

  # Prefetching hides its own symptom, so it is kept for as long as it finds data that is not cached.
  foreseeable_reads:
    when: (file_strided is likely or file_predictable is high) and file_reading is likely and (file_stall is
      high or file_prefetching is yes)
    hold: 0.05
    cooldown: 0.2
    scope: file
    actuator: prefetch
    depth: reads_ahead
    finding: Reads of $files waited for storage, in a pattern that the kernel does not read ahead.

  reads_ahead:
    range: [0, 64]
    terms:
      few: {triangle: [4, 12, 20]}
      many: {triangle: [40, 48, 56]}
    scope: file

  scattered_reads:
    when: file_random is likely and file_predictable is not high and file_stall is high
    hold: 1
    scope: file
    actuator: no_readahead

  streaming:
    when: file_sequential is likely and file_passes is single and (memory_use is full or memory_stall is high)
    hold: 1
    scope: file
    actuator: drop_behind

rules:
  - if file_request is small then reads_ahead is many
  - if file_request is not small then reads_ahead is few
