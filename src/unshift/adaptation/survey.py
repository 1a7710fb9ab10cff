"""What `adapt` measures before it decides: the evidence, and the candidates that need no training."""

from dataclasses import replace

import numpy as np

from unshift.adaptation.candidates import Candidate
from unshift.adaptation.junk import outliers_of
from unshift.adaptation.old_site import Source, example_rows
from unshift.adaptation.options import Options
from unshift.adaptation.problem import Problem, most_of_source
from unshift.evidence.batch_norm import batch_norms, pool_batch_norm
from unshift.evidence.domain import Domain
from unshift.evidence.evidence import POOLED, Evidence, Examples
from unshift.evidence.gathering import from_scan, labels_of, with_pooling, with_teacher
from unshift.evidence.opinions import names_are_grounds
from unshift.evidence.outliers import blank_frames
from unshift.evidence.scan import Scanner
from unshift.teacher import Teacher


class Survey:
    """`target`, `scan` and `evidence` leave out the outliers, which are `junk`. `candidates` start with `plain`."""

    def __init__(self, problem: Problem, teacher: Teacher | None, options: Options) -> None:
        self.problem, self.teacher, self.options = problem, teacher, options
        self.target = problem.target.sample(problem.most_taught, list(problem.known))
        self.scanner = scanner = Scanner(problem.model, options.on_skip, None, options.progress, problem.network)
        self.scan = scanner.scan(self.target)
        most = min(problem.most_taught, most_of_source(problem.model))
        self.source = Source.of(problem.source, scanner, self.target, most) if problem.source else None
        self.drifted = self.source.has_drifted(self.scan, scanner) if self.source else None
        self.plain = Candidate.unsupervised(
            "plain", "the plain model", problem.network, scanner.readout(self.scan, self.target)
        )
        self.candidates = [self.plain]
        self.junk: Domain | None = None
        self.evidence = self._without_outliers(self._gather())

    def _gather(self) -> Evidence:
        problem, options, source, target = self.problem, self.options, self.source, self.target
        evidence = from_scan(self.scan, target.images, problem.model, options.trust_names)
        if source:
            evidence = replace(evidence, learnt=evidence.learnt | source.shared, source=Examples(source.classes, None))
        if self.teacher:
            evidence = with_teacher(
                evidence,
                self.teacher,
                target.images,
                problem.texts,
                source.domain.images.subset(example_rows(source.domain, evidence.classes)) if source else None,
                names_only=options.method == "auto" and not problem.known and (not source or self.drifted is False),
                for_labels=bool(problem.known),
                pixel_max=target.preprocessing.pixel_max,
                progress=options.progress,
            )
        settled = source is not None and not problem.known and names_are_grounds(evidence)
        if batch_norms(problem.network) and options.method not in ("plain", "adda") and not settled:
            pooled = pool_batch_norm(problem.network, target)
            evidence = with_pooling(evidence, problem.network, pooled, target, options.progress)
            if POOLED in evidence.models:
                description = "the model with the new images' BatchNorm statistics"
                self.candidates.append(
                    Candidate.unsupervised("pooled-bn", description, pooled, evidence.models[POOLED])
                )
        return evidence

    def _without_outliers(self, evidence: Evidence) -> Evidence:
        """If there are any, all is measured again without them: they also move the pooled statistics."""
        problem, source, target = self.problem, self.source, self.target
        blank = blank_frames(self.scan, source.scan if source else None, problem.model.classes)
        labels = labels_of(self.scan, problem.known)
        outliers = outliers_of(target, evidence, labels, blank, self.teacher, self.options.progress)
        if not outliers.any():
            return evidence
        self.junk, kept = target[outliers.nonzero()[:, 0]], ~outliers
        others = np.flatnonzero(~np.isin(problem.target.indices, self.junk.indices))
        self.problem = replace(problem, target=problem.target[others])
        self.target, self.scan = target[kept.nonzero()[:, 0]], self.scan[kept]
        if source:
            self.source = replace(source, shared=source.shared[kept])
            self.drifted = self.source.has_drifted(self.scan, self.scanner)
        readout = self.scanner.readout(self.scan, self.target)
        self.plain = replace(self.plain, readout=readout, answers=self.plain.answers[kept])
        self.candidates = [self.plain]
        return self._gather()
