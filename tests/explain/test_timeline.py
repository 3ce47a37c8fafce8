"""Made-up traces, in the form that torch's profiler gives them on a GPU and with gloo."""

from speedstats_models.frameworks.pytorch.timeline import MODULE, PHASE, STEP, split_time

MAIN, AUTOGRAD, STREAM, GLOO = 100, 101, 7, 102


def event(category, name, start, end, thread=MAIN, **args):
    args = {{"sequence": "Sequence number", "maker": "Fwd thread id"}.get(key, key): args[key] for key in args}
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": end - start, "tid": thread, "args": args}


def test_a_kernel_counts_for_what_launched_it_and_the_host_only_while_the_gpu_idles():
    events = [
        event("user_annotation", STEP, 0, 100),
        event("user_annotation", PHASE + "forward", 0, 20),
        event("user_annotation", MODULE + "model.conv", 0, 10),
        event("cpu_op", "aten::conv2d", 0, 10, sequence=1, maker=0),
        event("cpu_op", "aten::cudnn_convolution", 1, 9),
        event("cuda_runtime", "cudaLaunchKernel", 2, 4, correlation=1),
        event("kernel", "implicit_gemm(int)", 5, 40, STREAM, correlation=1),
        event("gpu_user_annotation", STEP, 5, 95, STREAM),
        event("user_annotation", PHASE + "backward", 20, 30),
        event("cpu_op", "autograd::engine::evaluate_function: ConvBackward0", 21, 29, AUTOGRAD, sequence=1, maker=1),
        event("cpu_op", "aten::convolution_backward", 22, 28, AUTOGRAD),
        event("cuda_runtime", "cudaLaunchKernel", 23, 24, AUTOGRAD, correlation=2),
        event("kernel", "wgrad(int)", 40, 70, STREAM, correlation=2),
        event("kernel", "ncclDevKernel_AllReduce", 50, 80, STREAM + 1, correlation=3),
        event("cuda_driver", "cuLaunchKernel", 31, 32, correlation=4),
        event("kernel", "sgd_step(float*)", 80, 95, STREAM, correlation=4),
        event("cuda_runtime", "cudaDeviceSynchronize", 33, 100, correlation=5),
        event("cpu_op", "aten::empty", 110, 120),
    ]
    assert split_time(events, "optimizer") == {
        ("forward", "model.conv", "aten::conv2d"): 40,
        ("backward", "model.conv", "aten::convolution_backward"): 30,
        ("communication", "", "nccl"): 10,
        ("optimizer", "", "sgd_step"): 15,
        ("optimizer", "", ""): 5,
    }


def test_a_collective_costs_only_what_is_not_hidden_behind_work():
    events = [
        event("user_annotation", STEP, 0, 50),
        event("user_annotation", PHASE + "backward", 0, 50),
        event("cpu_op", "c10d::allreduce_", 0, 2),
        event("user_annotation", "gloo:all_reduce", 1, 45, GLOO),
        event("cpu_op", "aten::mm", 2, 30),
    ]
    assert split_time(events, "optimizer") == {
        ("communication", "", "c10d::allreduce_"): 2,
        ("backward", "", "aten::mm"): 28,
        ("communication", "", "gloo:all_reduce"): 15,
        ("backward", "", ""): 5,
    }
