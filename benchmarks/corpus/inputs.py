"""Prints a seeded input: `inputs.py KIND SIZE`."""

import json
import random
import sys

generator = random.Random(0)


def mutated(sequence: str, letters: str, share: float) -> str:
    return "".join(generator.choice(letters) if generator.random() < share else old for old in sequence)


kind, size = sys.argv[1], int(sys.argv[2])
words = ["".join(generator.choices("etaoinshrdlu", k=generator.randint(2, 9))) for _ in range(5000)]
if kind == "text":
    print("\n".join(" ".join(generator.choices(words, k=10)) for _ in range(size)))
elif kind == "json":
    rows = ({"name": generator.choice(words), "value": generator.random()} for _ in range(size))
    print("\n".join(map(json.dumps, rows)))
elif kind == "proteins":
    ancestor = "".join(generator.choices(acids := "ACDEFGHIKLMNPQRSTVWY", k=200))
    for number in range(size):
        print(f">p{number}\n{mutated(ancestor, acids, 0.3)}")
else:
    genome = "".join(generator.choices("ACGT", k=500_000))
    if kind == "genome":
        print(f">genome\n{genome}")
    for number in range(size):
        start = generator.randrange(len(genome) - 1000)
        print(f">read{number}\n{mutated(genome[start : start + 1000], 'ACGT', 0.05)}")
