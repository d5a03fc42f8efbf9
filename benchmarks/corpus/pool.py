"""Two workers, each with a full BLAS pool. The digest shows a change of one bit. For Python 2.7 and later."""

import hashlib
import multiprocessing
import sys

import numpy


def work(seed):  # noqa: ANN001, ANN201
    matrix = numpy.random.RandomState(seed).standard_normal((300, 300)).astype("f")
    product = matrix
    for _ in range(int(sys.argv[1])):
        product = numpy.dot(product, matrix)
        product /= abs(product).max()
    return hashlib.sha256(product.tobytes()).hexdigest()


if __name__ == "__main__":
    print(multiprocessing.Pool(2).map(work, range(2), 1))
