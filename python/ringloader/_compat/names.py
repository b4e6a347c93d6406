"""Other libraries' private names that we only recognise. If one changes, that only costs speed."""

import multiprocessing

ONE_HOT = "torch._C._nn.one_hot"
GET_WORKER_INFO = "torch.utils.data._utils.worker.get_worker_info"
COMPILER_MODULES = ("torch._compile.", "torch._dynamo.")
COMPILED_FUNCTIONS = ("cython_function_or_method", "_ArrayFunctionDispatcher", "ufunc")
PREPARED_BY_ACCELERATE = "_is_accelerate_prepared"


def is_spawned_by_torch() -> bool:
    target = getattr(multiprocessing.current_process(), "_target", None)
    return getattr(target, "__module__", None) == "torch.multiprocessing.spawn"


def ray_state_of(actor: object) -> object:
    """As this process knows it, or None."""
    return getattr(actor, "_get_local_state", lambda: None)()
