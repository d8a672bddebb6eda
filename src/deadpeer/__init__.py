"""When will this TCP connection notice that its peer is gone, why then, and what should I set?

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from deadpeer.analysis.timeline import Outcome as Outcome
    from deadpeer.model.errors import BadInput as BadInput
    from deadpeer.model.errors import BudgetMissed as BudgetMissed
    from deadpeer.model.errors import CannotRun as CannotRun
    from deadpeer.model.errors import DeadpeerError as DeadpeerError
    from deadpeer.model.errors import RunFailed as RunFailed
    from deadpeer.model.options import Keepalive as Keepalive
    from deadpeer.netns.experiment import experiment as experiment
    from deadpeer.netns.lab import Lab as Lab
    from deadpeer.netns.sockets import LabSocket as LabSocket
    from deadpeer.predictor.advice import Advice as Advice
    from deadpeer.predictor.outlook import Outlook as Outlook
    from deadpeer.predictor.prediction import Prediction as Prediction
    from deadpeer.report.spellings import spell_for as spell_for
    from deadpeer.usecases.audit import Audit as Audit
    from deadpeer.usecases.audit import audit as audit
    from deadpeer.usecases.check import Check as Check
    from deadpeer.usecases.check import check as check
    from deadpeer.usecases.explain import Explanation as Explanation
    from deadpeer.usecases.explain import explain as explain
    from deadpeer.usecases.predict import advise as advise
    from deadpeer.usecases.predict import predict as predict
    from deadpeer.usecases.result import Result as Result
    from deadpeer.usecases.result import load as load
    from deadpeer.usecases.result import plot as plot
    from deadpeer.usecases.run import run as run
    from deadpeer.usecases.sweep import Sweep as Sweep
    from deadpeer.usecases.sweep import sweep as sweep

_HOMES = {
    "analysis.timeline": ["Outcome"],
    "model.errors": ["BadInput", "BudgetMissed", "CannotRun", "DeadpeerError", "RunFailed"],
    "model.options": ["Keepalive"],
    "netns.experiment": ["experiment"],
    "netns.lab": ["Lab"],
    "netns.sockets": ["LabSocket"],
    "predictor.advice": ["Advice"],
    "predictor.outlook": ["Outlook"],
    "predictor.prediction": ["Prediction"],
    "report.spellings": ["spell_for"],
    "usecases.audit": ["Audit", "audit"],
    "usecases.explain": ["Explanation", "explain"],
    "usecases.check": ["Check", "check"],
    "usecases.predict": ["advise", "predict"],
    "usecases.sweep": ["Sweep", "sweep"],
    "usecases.result": ["Result", "load", "plot"],
    "usecases.run": ["run"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)  # noqa: PLE0605


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"deadpeer.{home}"), name)
    raise AttributeError(f"module 'deadpeer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
