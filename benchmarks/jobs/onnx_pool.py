"""ONNX Runtime sessions in worker processes. argv: processes intra_op_threads(0 = default) calls"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import multiprocessing as mp
import sys

import numpy as np
from onnx import TensorProto as T
from onnx import helper as h
from onnx import numpy_helper as nh


def model():
    r = np.random.default_rng(0)
    nodes, ws = [], []
    for i in range(8):
        ws.append(nh.from_array((r.standard_normal((384, 384)) / 19).astype("f"), f"w{i}"))
        nodes += [
            h.make_node("MatMul", [f"x{i}", f"w{i}"], [f"y{i}"]),
            h.make_node("Tanh", [f"y{i}"], [f"x{i + 1}"]),
        ]
    io = [[h.make_tensor_value_info(n, T.FLOAT, [64, 384])] for n in ("x0", "x8")]
    return h.make_model(
        h.make_graph(nodes, "g", *io, ws), ir_version=9, opset_imports=[h.make_opsetid("", 17)]
    ).SerializeToString()


def serve(seed):
    import onnxruntime as ort

    ort.disable_telemetry_events()
    o = ort.SessionOptions()
    o.intra_op_num_threads = int(sys.argv[2])
    s = ort.InferenceSession(model(), o, providers=["CPUExecutionProvider"])
    x = np.random.default_rng(seed).standard_normal((64, 384), dtype="f")
    return sum(float(s.run(None, {"x0": x + i % 7})[0].sum()) for i in range(int(sys.argv[3])))


n = int(sys.argv[1])
print(mp.Pool(n).map(serve, range(n)))
