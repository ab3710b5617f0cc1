"""A peer: the whole layer as ONNX Runtime's MoE operator in float32, or its QMoE operator in int8."""

from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper

from layer_job import LayerJob, aligned
from race import Contender, Settings

BLOCK, GATES_INPUT = 128, 14


def quantized(values: np.ndarray, block: int) -> tuple[np.ndarray, np.ndarray]:
    """Bytes around 128, with a scale for each block, or for each row if `block` is 0."""
    runs = torch.from_numpy(values).unflatten(2, (-1, block or values.shape[2]))
    codes, scales = aligned(values.shape, np.uint8), torch.empty(runs.shape[:3])
    for e, expert in enumerate(runs):
        scales[e] = expert.abs().amax(dim=2) / 127
        torch.from_numpy(codes[e]).copy_((expert / scales[e, ..., None]).round_().add_(128).flatten(1))
    return codes, (scales if block else scales[..., 0]).numpy()


def session_of(job: LayerJob, nodes: list[Any], weights: dict[str, Any]) -> onnxruntime.InferenceSession:
    """The weights are given apart from the model, which cannot hold more than 2 GB."""
    declared = []
    for name, values in weights.items():
        tensor = TensorProto(name=name, dims=values.shape(), data_type=values.element_type())
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        declared.append(tensor)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, job.x.shape) for name in "xy")
    model = helper.make_model(
        helper.make_graph(nodes, "layer", [x], [y], declared),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # its threads spin during a run only
    options.add_external_initializers(list(weights), list(weights.values()))
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def contender(job: LayerJob, dtype: str, block: int = 0) -> Contender:
    s = job.shape
    weights = {"router": job.router, "wi": job.wi, "wo": job.wo}
    attributes: dict[str, Any] = {
        "k": s.top_k,
        "normalize_routing_weights": int(s.top_k > 1),
        "activation_type": "relu",
    }
    if job.wi_linear is not None:
        weights["wi"] = np.stack([job.wi, job.wi_linear], axis=2).reshape(s.experts, -1, s.d_model)
        attributes |= {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.0, "activation_beta": 0.0}
    nodes = [helper.make_node("Gemm", ["x", "router"], ["logits"], transB=1)]
    operator, inputs = "MoE", ["x", "logits", "wi", "", "wo"]
    if dtype == "int8":
        for name in ("wi", "wo"):
            weights[name], weights[f"{name}_scales"] = quantized(weights[name], block)
        operator, inputs = "QMoE", ["x", "logits", "wi", "wi_scales", "", "wo", "wo_scales"]
        attributes |= {"expert_weight_bits": 8} | ({"block_size": block, "accuracy_level": 4} if block else {})
        if s.top_k == 1:  # QMoE's own softmax is over the chosen experts, so a single gate would be 1
            nodes.append(helper.make_node("Softmax", ["logits"], ["gates"]))
            inputs += [""] * (GATES_INPUT - len(inputs)) + ["gates"]
    nodes.append(helper.make_node(operator, inputs, ["y"], domain="com.microsoft", **attributes))
    held = {name: onnxruntime.OrtValue.ortvalue_from_numpy(values) for name, values in weights.items()}
    session, y = session_of(job, nodes, held), aligned(job.x.shape)
    binding = session.io_binding()
    binding.bind_cpu_input("x", job.x)
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(y))
    expected = job.y_with_silu if s.gated else job.y
    return Contender(partial(session.run_with_iobinding, binding), lambda: y, expected, held.clear)


def settings(job: LayerJob, dtype: str) -> Settings:
    if dtype != "int8":
        return {"MoE": partial(contender, job, dtype)} if dtype == "float32" else {}
    found = {"QMoE by rows": partial(contender, job, dtype)}
    if job.shape.d_model % BLOCK == 0 and job.shape.d_ff % BLOCK == 0:
        found = {f"QMoE in blocks of {BLOCK}": partial(contender, job, dtype, BLOCK)} | found
    return found
