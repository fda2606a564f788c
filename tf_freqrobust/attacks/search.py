"""The examples under attack, and the referee of what attacks propose."""

import dataclasses
import zlib
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tf_freqrobust.attacks import losses
from tf_freqrobust.attacks.losses import UNTARGETED, Examples, Objective
from tf_freqrobust.backend import Tensor
from tf_freqrobust.classifier import Classifier
from tf_freqrobust.classifier.classifier import SMALLEST_PROBABILITY
from tf_freqrobust.classifier.stand_ins import Secant
from tf_freqrobust.frequency import projectors
from tf_freqrobust.runner import Runner, Verdicts
from tf_freqrobust.runner.gradient_check import logits_of
from tf_freqrobust.runner.programs import Function
from tf_freqrobust.threat import Geometry, Threat

if TYPE_CHECKING:
    from tf_freqrobust.attacks.attack import Attack


_FLAT = (
    "No attack changed the model's scores on {count} of the examples that count as robust. A flat "
    "output hides how near they are to breaking, so an attack that knows the model may break them."
)
# Some kernels' results differ in the last bits with a row's place in its batch.
_ROUNDING = 1e-6


class Route(NamedTuple):
    """Scores to climb: the model's own, those of its ensemble's members, or a surrogate's.

    `is_exact` says that they are the logits by which the model is judged.
    """

    runner: Runner
    classifier: Classifier
    is_exact: bool

    @property
    def smooths_jumps(self) -> bool:
        """Whether its gradient only approximates steps that change the values a good deal."""
        return any(isinstance(stand_in, Secant) for _, stand_in in self.classifier.bridges)

    def map(self, function: Function, rows: Any, shared: Any = None) -> Any:
        return self.runner.map(function, rows, shared, self.classifier)


class Plan(NamedTuple):
    """How one model is attacked. `plan.make_plan` derives it from the model's examination.

    Attributes:
        attacks: Each runs on what the last one left.
        routes: For gradients, the most promising first. Triage takes each, and others the first.
        queried: What a black-box search asks.
        restriction: Why the result overstates robustness, in the words that head it.
    """

    attacks: tuple["Attack", ...]
    routes: tuple[Route, ...]
    queried: Route
    restriction: str | None = None
    notes: tuple[str, ...] = ()

    def noted(self, note: str) -> "Plan":
        return self._replace(notes=(*self.notes, note))


@dataclasses.dataclass
class Ledger:
    """Totals over a whole evaluation, as JSON values."""

    stages: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    """For each stage: examples broken, gradient passes and forward passes."""
    losses: list[str] = dataclasses.field(default_factory=list)
    findings: dict[str, int] = dataclasses.field(default_factory=dict)
    """Sentences with a `{count}`, and the number of examples that each applies to."""

    @property
    def flat(self) -> int:
        """The number of times that an example survived with its scores unchanged."""
        return self.findings.get(_FLAT, 0)

    @property
    def notes(self) -> list[str]:
        return [text.format(count=f"{count:,}") for text, count in self.findings.items()]


class Search:
    """A pool of examples. Rows index it; `survivors` are those still to be broken.

    Attributes:
        images, labels: The clean examples, in the units of the threat's `value_range`.
        targets: The class that each must be given, or None if any mistake is a success.
        route: Where gradients and `clean_logits` come from.
        verdicts: The model's own, on the clean examples.
        correct: Whether the model gets each clean example right.
        broken: Whether the model has confirmed a success on `adversarial`.
        adversarial: The best image so far for each example, once `settle` has run.
        adversarial_answers: The class that the model gives each of those.
    """

    def __init__(
        self,
        runner: Runner,
        plan: Plan,
        threat: Threat,
        images: np.ndarray,
        labels: np.ndarray,
        *,
        targets: np.ndarray | None = None,
        first_index: int = 0,
        seed: int = 0,
        ledger: Ledger | None = None,
        verdicts: Verdicts | None = None,
    ) -> None:
        self.runner, self.plan, self.threat, self.seed = runner, plan, threat, seed
        self.route = plan.routes[0] if plan.routes else plan.queried
        self.images, self.labels, self.targets = images, labels, targets
        self.ledger = ledger or Ledger()
        self.first_index = first_index
        self._stage = "attack"

        self.verdicts = verdicts = verdicts or runner.judge(images)
        self.draws = runner.examination.classifier.draws
        self.correct = verdicts.chose(labels)
        self._clean_logits: dict[int, np.ndarray] = {}
        self.broken = ~self.correct if targets is None else verdicts.chose(targets)
        self.adversarial, self.adversarial_answers = images.copy(), verdicts.answers.copy()
        self._delta = np.zeros_like(images)
        self._odds = np.full(len(images), -np.inf)
        self._judged = np.ones(len(images), bool)
        threat.check_fits(*images.shape[1:3])

    @property
    def survivors(self) -> np.ndarray:
        return np.flatnonzero(~self.broken)

    @property
    def clean_logits(self) -> np.ndarray:
        """(examples, classes), by the current route."""
        if self.route.is_exact:
            return self.verdicts.logits
        if (key := id(self.route)) not in self._clean_logits:
            self._clean_logits[key] = self.logits(self.images)
        return self._clean_logits[key]

    @property
    def geometry(self) -> Geometry:
        return self.runner.geometry(self.threat)

    def logits(self, images: np.ndarray) -> np.ndarray:
        """The current route's scores."""
        self.spend(forwards=len(images))
        return self.route.map(logits_of, images)

    def attack(self) -> None:
        """Runs the plan's attacks on the survivors, and leaves every verdict confirmed."""
        if not self.geometry.radius:
            return
        for attack in self.plan.attacks:
            self._stage = type(attack).__name__
            if len(self.survivors) and attack.run(self) is not None:
                raise ValueError(
                    f"{self._stage}.run returned a value, which nothing would judge. "
                    "Hand perturbations to `search.submit(rows, delta)`."
                )
            self.settle()
        self._check_for_flat_outputs()

    def begin(self, stage: str) -> None:
        """Names the stage to which successes and passes are booked from now on."""
        self._stage = stage
        self.spend()

    def spend(self, gradients: int = 0, forwards: int = 0, broken: int = 0) -> None:
        """Books single-image passes, each of which a random model makes once for each draw."""
        totals = self.ledger.stages.setdefault(self._stage, [0, 0, 0])
        for position, amount in enumerate((broken, gradients * self.draws, forwards * self.draws)):
            totals[position] += int(amount)

    def report(self, finding: str, count: int) -> None:
        """Adds `count` examples to a sentence of the result's notes, which has a `{count}`."""
        if count:
            self.ledger.findings[finding] = self.ledger.findings.get(finding, 0) + int(count)

    def objective(self, loss: str) -> Objective:
        """The loss, or the margin where DLR lacks its four classes. The result records which."""
        if loss == "dlr" and self.runner.classes < 4:
            loss = "margin"
        if losses.NAMES[loss] not in self.ledger.losses:
            self.ledger.losses.append(losses.NAMES[loss])
        return Objective(loss, must_hit=self.targets is not None)

    def examples(self, rows: np.ndarray, targets: np.ndarray | None = None) -> Examples:
        if targets is None:
            targets = np.full(len(rows), UNTARGETED) if self.targets is None else self.targets[rows]
        return Examples(self.images[rows], self.labels[rows], targets)

    def likeliest(self, count: int, logits: np.ndarray | None = None) -> np.ndarray:
        """Each example's `count` likeliest wrong classes, or as many as there are."""
        scores = (self.clean_logits if logits is None else logits).astype("float64")
        scores[np.arange(len(scores)), self.labels] = np.nan  # Sorts last.
        return np.argsort(-scores, axis=1, kind="stable")[:, : min(count, scores.shape[1] - 1)]

    def generator(self, *key: int) -> np.random.Generator:
        """Random numbers that depend only on the seed, the stage and `key`."""
        stage = zlib.crc32(self._stage.encode())
        return np.random.default_rng([self.seed, stage, len(key), *(part + 1 for part in key)])

    def uniform(self, rows: np.ndarray, shape: tuple[int, ...], *keys: Any) -> np.ndarray:
        """Numbers in [-1, 1] for each row, whatever batch it is in. Keys may differ by row."""
        noise = np.empty((len(rows), *shape), "float32")
        row_keys = np.stack(np.broadcast_arrays(np.add(rows, self.first_index), *keys), axis=1)
        for row_noise, key in zip(noise, row_keys.tolist(), strict=True):
            self.generator(*key).random(dtype="float32", out=row_noise)
        return 2 * noise - 1

    def random_starts(self, rows: np.ndarray, *keys: Any, to_surface: bool = False) -> np.ndarray:
        """A random perturbation in the threat for each row. Other `keys` give other ones."""
        uniform = self.uniform(rows, self.images.shape[1:], *keys)
        if not len(rows):
            return uniform
        return self.runner.map(_start, (self.images[rows], uniform), (self.geometry, to_surface))

    def gradients(self, rows: np.ndarray, delta: np.ndarray, loss: str = "ce") -> np.ndarray:
        """The loss's gradient at each perturbed image, in the threat's band if it has one."""
        if not len(rows):
            return delta
        self.spend(gradients=len(rows))
        shared = self.geometry, self.objective(loss)
        return self.route.map(_gradient, (self.examples(rows), delta), shared)

    def submit(self, rows: np.ndarray, delta: np.ndarray) -> None:
        """Brings perturbations into the threat, and keeps the best that the model confirms."""
        rows, delta = np.asarray(rows), np.asarray(delta)
        if not len(rows):
            return
        if delta.shape != (len(rows), *self.images.shape[1:]):
            raise ValueError(
                f"An attack must submit one perturbation of shape {self.images.shape[1:]} for "
                f"each of its {len(rows)} rows. Got shape {delta.shape}."
            )
        if not np.isfinite(delta).all():  # Passing over it would count the example as robust.
            raise ValueError(f"The attack's stage {self._stage} submitted NaN or infinity.")
        clean = self.images[rows]
        is_outside = np.abs(delta).max() > 2 * self.threat.radius
        if is_outside and np.abs(delta - clean).sum() < np.abs(delta).sum() / 2:
            raise ValueError(
                f"{self._stage} submitted images, but `submit` takes perturbations. "
                "Subtract `search.images[rows]`."
            )
        images = self.runner.map(_hold, (clean, delta), self.geometry)
        verdicts = self.runner.judge(images)
        if self.targets is None:
            success = ~verdicts.chose(self.labels[rows])
        else:
            success = verdicts.chose(self.targets[rows])
        kept = self._keep(rows, np.where(success, np.inf, self._log_odds(rows, verdicts.logits)))
        self.adversarial[rows[kept]] = images[kept]
        self.adversarial_answers[rows[kept]] = verdicts.answers[kept]
        self._judged[rows[kept]] = True
        self.broken[rows[kept]] = success[kept]
        self.spend(forwards=len(rows), broken=success[kept].sum())

    def remember(self, rows: np.ndarray, delta: np.ndarray, logits: np.ndarray) -> None:
        """As `submit` for points known to fail. Only an example's best is judged, by `settle`."""
        kept = self._keep(rows, self._log_odds(rows, logits))
        self._delta[rows[kept]] = delta[kept]
        self._judged[rows[kept]] = False

    def settle(self) -> None:
        """Has the model judge every best point that it has not seen yet."""
        rows = np.flatnonzero(~self._judged)
        self._odds[rows] = -np.inf
        self.submit(rows, self._delta[rows])

    def _check_for_flat_outputs(self) -> None:
        """The examination saw only a few images, and the outputs may be flat on others."""
        rows, classifier = self.survivors, self.runner.examination.classifier
        # A model may rightly ignore a band. Other routes are there because the outputs are flat.
        if self.threat.restriction or not self.route.is_exact:
            return
        logits = self.verdicts.logits[rows]
        with np.errstate(invalid="ignore"):
            gain = self._odds[rows] - self._log_odds(rows, logits)
            flat = np.abs(gain) <= _ROUNDING * np.ptp(logits, axis=1)
        if classifier.probabilities and classifier.head is None and not self.plan.restriction:
            runner_up = np.sort(logits, axis=1)[:, -2]
            if count := np.sum(runner_up < np.log(SMALLEST_PROBABILITY) + 1):
                raise ValueError(
                    f"The model's outputs are saturated on {count} of the images, as probabilities "
                    "of exactly 0 and 1 are. That hides from every attack how near they are to "
                    "breaking. Make it return logits, or end it in a softmax or sigmoid."
                )
        self.report(_FLAT, flat.sum())

    def _keep(self, rows: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """Which candidates are their example's best so far. Notes their odds."""
        order = np.argsort(-odds, kind="stable")
        best = order[np.unique(rows[order], return_index=True)[1]]
        best = best[~self.broken[rows[best]] & (odds[best] >= self._odds[rows[best]])]
        self._odds[rows[best]] = odds[best]
        return best

    def _log_odds(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Of success. This orders points as cross-entropy does."""
        classes = self.labels if self.targets is None else self.targets
        named = classes[rows, None] == np.arange(logits.shape[1])
        logits = np.nan_to_num(logits.astype("float64"), posinf=1e38, neginf=-1e38)
        against = np.logaddexp.reduce(np.where(named, -np.inf, logits), axis=1) - logits[named]
        return against if self.targets is None else -against


def _start(_: Classifier, rows: tuple[Tensor, Tensor], shared: tuple[Geometry, bool]) -> Tensor:
    (images, uniform), (geometry, to_surface) = rows, shared
    return geometry.project(geometry.random_start(uniform, to_surface), images)


def _gradient(
    classifier: Classifier, rows: tuple[Examples, Tensor], shared: tuple[Geometry, Objective]
) -> Tensor:
    (examples, delta), (geometry, objective) = rows, shared
    images = geometry.apply(examples.images, delta)
    gradient, _ = classifier.gradient(images, lambda logits: objective.loss(logits, examples))
    return gradient if geometry.support is None else projectors.project(geometry.support, gradient)


def _hold(_: Classifier, rows: tuple[Tensor, Tensor], geometry: Geometry) -> Tensor:
    images, delta = rows
    return geometry.apply(images, geometry.project(delta, images))
