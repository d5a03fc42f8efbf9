# /etc/trimtab/trimtab.yaml. One file can serve every host. Each setting is optional.
# Check it with `trimtab agent --system --check` and `trimtab aggregator --system --check`.
# A setting marked (live) takes effect on `systemctl reload`; the others need a restart.

# Who may see and steer every job, besides root: names, uids and @groups. (live)
admins: []

agent:
  # Its aggregator. By default, the one on the same host.
  # connect: tcp://head:9776

  # More aggregators that this node's users may ask, such as those of other partitions.
  # others: [tcp://gpu-head:9776]

  # The node's name, if not its host name, and its key, if not keys/NODE.secret.
  # node: node1
  # key: keys/node1.secret

  # Whether to repair the scheduler's jobs. If not, it only advises, unless a job's owner asks. (live)
  act: false

  # The rules for jobs that bring none, relative to this file. By default, the shipped ones. (live)
  # rules: site-rules.yaml

  # Seconds between samples. By default 1, and 0.2 in a job's first minute.
  # interval: 1

  # How far a recorded value may be from the truth, overall or by metric. (live, for new jobs)
  # tolerance: {"*": 0.05, wait: 0}

  # `trimtab metrics` names the sensors.
  # sensors: {frequency: {enabled: false}, disks: {interval: 5, window: 6, reduce: max}}

  # What it may hold on disk while the aggregator is away.
  spool_mib: 256

aggregator:
  # Where other hosts' agents connect. This needs keys: `trimtab keys make --system NODE...`.
  # listen: tcp://*:9776

  # The folder of keys.
  # keys: keys

  # Where Prometheus scrapes, or off. Whoever can reach it sees each job's user and program.
  metrics: 127.0.0.1:9775

  # Runs' files are removed past this age, and then oldest first past this size. By default all are kept. (live)
  keep_days: 365
  keep_gib: 50

  # Whether to ask squeue for each job's account, state and nodes. (live)
  slurm: true

  # How to tell owners of jobs that are hung, idle or running out of memory. By default nobody is told. (live)
  # notify:
  #   mail: localhost:25            # an SMTP relay
  #   sender: trimtab
  #   domain: example.org           # mail goes to USER@DOMAIN, or with no domain to USER
  #   webhook: https://example.org/hook
  #   dry_run: false                # only log what would be sent
  #   about: [hung, idle, memory_growth]
  #   idle_minutes: 30
  #   per_user_per_day: 5
  #   digest: off                   # or the day for a weekly digest, such as monday
  #   digest_hours: 10              # the wasted core-hours from which a user gets one
  #   texts:                        # the first line is the subject; docs/usage.md lists the fields
  #     idle: |
  #       Job $job is idle
  #       $finding Please cancel it.
