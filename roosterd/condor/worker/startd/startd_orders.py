"""Carries out a request on each startd of a machine."""

from roosterd.condor.worker.startd import hold_gate, idle_drain, startd
from roosterd.condor.worker.startd.startd import NodeError
from roosterd.core.actions import StartdOp, StartdRequest, StartdResult


def carry_out(request: StartdRequest) -> StartdResult:
    """Gives the request to each startd, and returns the first failure, if there is one.

    One startd's failure does not keep the request from the others.
    """
    results = [_ask(request, address) for address in request.addresses]
    if not results:
        return StartdResult("the collector shows no startd of it")
    error = next((result.error for result in results if result.error), "")
    if not error and any(result.not_idle for result in results):
        return _ask_all_to_resume(request)
    return StartdResult(error)


def _ask_all_to_resume(request: StartdRequest) -> StartdResult:
    """Cancels the idle drain on every startd of the machine.

    A drain that one startd has refused must not stay on the others.
    """
    cancelled = carry_out(StartdRequest(request.machine, StartdOp.CANCEL_DRAIN, request.addresses))
    return cancelled if cancelled.error else StartdResult(not_idle=True)


def _ask(request: StartdRequest, address: str) -> StartdResult:
    try:
        match request.op:
            case StartdOp.CLOSE_GATE:
                hold_gate.close_gate(address, request.note)
            case StartdOp.OPEN_GATE:
                hold_gate.open_gate(address)
            case StartdOp.STAY_AWAKE:
                startd.stay_awake(address, request.until)
            case StartdOp.SET_SURPLUS:
                hold_gate.set_surplus(address, request.until)
            case StartdOp.UPDATE_ADS:
                startd.reconfigure(address)
            case StartdOp.EVICT:
                idle_drain.evict(address)
            case StartdOp.IDLE_DRAIN:
                return StartdResult(not_idle=not idle_drain.drain_if_idle(request.machine, address))
            case StartdOp.HIBERNATE:
                idle_drain.hibernate(request.machine, address)
            case StartdOp.CANCEL_DRAIN:
                idle_drain.cancel_drain(request.machine, address)
    except NodeError as error:
        return StartdResult(str(error))
    return StartdResult()
