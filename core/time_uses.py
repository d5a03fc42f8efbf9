"""What a thread's time can go to, and the words for each."""

USES = {
    "computing": "computing",
    "spinning": "spinning",
    "kernel": "in the kernel",
    "page_faults": "in page faults",
    "cpu_wait": "waiting for a CPU",
    "storage": "waiting for storage",
    "network": "waiting for the network",
    "lock": "waiting for a lock or another thread",
    "gil": "waiting for the GIL",
    "child": "waiting for a child",
    "timer": "asleep on a timer",
    "input": "waiting for a pipe or for input",
    "other": "waiting for something unseen",
}
