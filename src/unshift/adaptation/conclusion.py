"""From the survey to the result: the chosen model, its test, and the account of it."""

from unshift.adaptation.confidence import calibrate_confidence
from unshift.adaptation.findings import gather_findings
from unshift.adaptation.result import AdaptResult
from unshift.adaptation.search import Search
from unshift.adaptation.stream import MOST_LISTED
from unshift.adaptation.survey import Survey
from unshift.adaptation.testing import run_on_labelled
from unshift.adaptation.verdict import give_verdict
from unshift.data.imageset import ImageSet
from unshift.models.network import joined
from unshift.modules import placement


def conclude(survey: Survey, test: ImageSet | None) -> AdaptResult:
    model, options, search = survey.problem.model, survey.options, Search(survey)
    chosen, reason = search.run()
    calibrate_confidence(search, chosen)
    adapted = joined(chosen.network, model).to(placement(model)[0])
    if chosen.taught is not None:
        keys = (survey.target.images.key(row) for row in chosen.taught.nonzero().flatten().tolist())
        learnt = model.learnt_from.union(keys)
        adapted = adapted.replace(learnt_from=learnt.union(chosen.streamed[: max(0, MOST_LISTED - len(learnt))]))
    both = {"source only": model, "adapted": adapted}
    tested = None if test is None else run_on_labelled(both, test, on_skip=options.on_skip, progress=options.progress)
    verdict = give_verdict(search, chosen, reason, tested)
    return AdaptResult(adapted, verdict, gather_findings(search, chosen, model, tested))
