"""Which gradients an attack follows on an examined model, and what its result must admit."""

from tf_freqrobust import results
from tf_freqrobust.attacks.attack import Attack
from tf_freqrobust.attacks.search import Plan, Route
from tf_freqrobust.attacks.square import Square
from tf_freqrobust.runner import Runner

_FIX = "A `surrogate`, such as the float model that this one was made from, can lend its gradient."
_OWN_IS_BETTER = "The model's own gradient did better than the surrogate's, and was followed first."
_USELESS = (
    "The surrogate's gradients move the model no more than noise does. Check that both take the "
    "same pixel range and have the same classes."
)


def make_plan(runner: Runner, attack: Attack) -> Plan:
    """The runner must have examined its model under a threat."""
    found, gradient = runner.examination, runner.gradient
    own = tuple(Route(runner, route, route.combination is None) for route in gradient.routes)
    exact = Route(runner, found.classifier, is_exact=True)
    # Votes are flat between their jumps, so a search does better on the members' own scores.
    queried = own[0] if own and not own[0].is_exact else exact
    plan = Plan((attack,), own, queried)

    if runner.surrogate is not None and attack.uses_gradients and attack.takes_repairs:
        lent = runner.surrogate.gradient.routes
        borrowed = tuple(Route(runner.surrogate, route, is_exact=False) for route in lent)
        if runner.prefers_surrogate:
            return plan._replace(routes=(*borrowed, *own)).noted(
                "Gradients came from the surrogate, and the model itself judged every result. "
                "The less alike the two are, the more the figure may overstate robustness."
            )
        plan = plan._replace(routes=(*own, *borrowed))
        plan = plan.noted(_OWN_IS_BETTER if runner.surrogate_transfers else _USELESS)
    elif runner.surrogate is not None:
        plan = plan.noted(f"{attack} runs on the model as it is, and did not use the surrogate.")

    if not own:
        attacks = (attack,) if attack.searches_black_box else (attack, Square())
        return plan._replace(attacks=attacks, restriction=results.BLACK_BOX_ONLY).noted(
            f"No useful gradient could be had through {gradient.obstacle}, so only a black-box "
            f"search was made. That overstates robustness. {_FIX}"
        )
    if not attack.uses_gradients:
        return plan
    if not attack.takes_repairs and (gradient.repair or found.hiding_head):
        unrepaired = Route(runner, found.classifier.unrepaired, is_exact=not found.hiding_head)
        plan = plan._replace(routes=(unrepaired,), queried=unrepaired)
        return plan._replace(restriction=results.GRADIENT_HIDDEN).noted(
            f"{attack} ran on the model as it is, whose gradient is hidden by "
            f"{gradient.obstacle or 'its last steps'}. So this figure overstates robustness. "
            "Triage repairs the gradient."
        )
    if gradient.repair:
        plan = plan.noted(gradient.repair)
    if gradient.is_incomplete:
        plan = plan._replace(restriction=results.GRADIENT_HIDDEN).noted(
            f"A part of the model gives no gradient, at {gradient.obstacle}, and the attacks "
            f"followed the rest. That overstates robustness. {_FIX}"
        )
    return plan
