"""Adam."""

from torch.optim.optimizer import ParamsT

from speedstats_models.optim.base import FusedOptimizer, Group, check_range
from speedstats_models.optim.update import Hyperparameter


class FusedAdam(FusedOptimizer):
    """`torch.optim.Adam`. With `decoupled_weight_decay` it is AdamW."""

    _rule = "adam"

    def __init__(
        self,
        params: ParamsT,
        lr: Hyperparameter = 1e-3,
        betas: tuple[Hyperparameter, Hyperparameter] = (0.9, 0.999),
        eps: Hyperparameter = 1e-8,
        weight_decay: Hyperparameter = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        numbers = {"lr": lr, "eps": eps, "weight_decay": weight_decay}
        for name, value in numbers.items():
            check_range(name, value)
        beta1, beta2 = betas
        check_range("betas[0]", beta1, below=1)
        check_range("betas[1]", beta2, below=1)
        rule = {"betas": (beta1, beta2), "amsgrad": amsgrad, "maximize": maximize}
        switches = {"foreach": foreach, "capturable": capturable, "differentiable": differentiable, "fused": fused}
        super().__init__(params, {**numbers, **rule, **switches, "decoupled_weight_decay": decoupled_weight_decay})

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq") if group["amsgrad"] else ("exp_avg", "exp_avg_sq")

    def _hyperparameters(self, group: Group) -> tuple[Hyperparameter, ...]:
        return group["lr"], group["weight_decay"], *group["betas"], group["eps"]
