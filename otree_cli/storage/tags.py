"""The name under which each class is stored. A class may move or be renamed, so long as its tag stays.

A stored class is a dataclass. It may gain a field that has a default. Any other change to its fields needs a
step in `migrations.py`.
"""

import functools
import pkgutil
from typing import Any

TAGS = {
    "constant": "learners.scorers:Constant",
    "linear": "learners.scorers:Linear",
    "majority": "learners.scorers:Majority",
    "trees": "learners.trees:Trees",
    "space": "features.scaling:Scaler",
    "kernel": "learners.reward_models:Kernel",
    "neighbours": "learners.reward_models:Neighbours",
    "binning": "features.binning:Binning",
    "table-model": "learners.engine.models:TableModel",
    "on-bins": "learners.engine.models:OnBins",
    "on-matrix": "learners.engine.models:OnMatrix",
    "slopes": "learners.engine.slopes:Slopes",
    "level-effects": "learners.engine.levels:LevelEffects",
    "surface": "learners.engine.surfaces:Surface",
    "boosted-trees": "learners.engine.boosting:BoostedTrees",
    "per-action": "learners.reward_models:PerAction",
    "joint": "learners.reward_models:Joint",
    "blend": "learners.reward_models:Blend",
    "greedy": "learners.reward_models:Greedy",
    "greedy-on-rewards": "learners.reward_models:GreedyOnRewards",
    "bracket": "reductions.bracket:TrainedBracket",
    "vote": "reductions.bracket:Vote",
    "scales": "features.scaling:Scales",
    "term-weights": "features.term_weights:TermWeights",
    "linear-tree": "algorithms.offset_linear:LinearTree",
    "shortlist": "algorithms.shortlist.algorithm:ShortlistModel",
    "bilinear": "algorithms.bilinear.algorithm:BilinearModel",
    "thompson": "algorithms.thompson.algorithm:ThompsonModel",
    "vocabulary": "algorithms.thompson.vocabulary:Vocabulary",
    "posterior": "algorithms.thompson.posterior:Posterior",
    "tail": "algorithms.thompson.tail:Tail",
    "sparse-rows": "core.arrays:SparseRows",
    "catalogue": "features.catalogue:Catalogue",
    "action-similarity": "features.similarity:ActionSimilarity",
    "derived": "features.derived:Derived",
    "rule": "algorithms.rule.policy:Rule",
    "split": "algorithms.rule.policy:Split",
    "leaf": "algorithms.rule.policy:Leaf",
    "explanation": "evaluation.explanation:Explanation",
    "group": "evaluation.explanation:Group",
    "number-column": "features.column_encoding:NumberColumn",
    "text-column": "features.column_encoding:TextColumn",
    "words-column": "features.words:WordsColumn",
    "encoder": "features.encoding:Encoder",
    "growing-encoder": "features.growing_encoder:GrowingEncoder",
    "live-encoder": "features.live_encoder:LiveEncoder",
    "roles": "logs.roles:Roles",
    "as-written": "logs.schema:AsWritten",
    "set-effects": "deciding.reward_transform:SetEffects",
    "seen-rows": "features.training_rows:RowSketch",
    "guardrail": "logs.outcomes:Guardrail",
    "recommendation": "evaluation.explanation:Recommendation",
    "growing": "algorithms.growing:GrowingPolicy",
    "growing-scorer": "algorithms.growing:GrowingScorer",
    "remembered": "algorithms.growing:ReplayBuffer",
    "banditron/BanditronPolicy": "algorithms.banditron:BanditronPolicy",
    "kernel-ucb/KernelPolicy": "algorithms.kernel_ucb:KernelPolicy",
    "linucb/RidgePolicy": "algorithms.linear_bandits:RidgePolicy",
    "offset-realizable/PerceptronTree": "algorithms.offset_perceptron:PerceptronTree",
    "perceptron/PerceptronPolicy": "algorithms.perceptron:PerceptronPolicy",
    "sparse-ucb/SparsePolicy": "algorithms.sparse_ucb:SparsePolicy",
    "learner": "storage.learner_files:StoredLearner",
}


def tag_of(kind: type) -> str:
    return _tag_at(f"{kind.__module__}:{kind.__name__}")


@functools.cache
def _tag_at(path: str) -> str:
    for tag, listed in TAGS.items():
        if path == f"otree_cli.{listed}":
            return tag
    raise TypeError(f"{path} cannot be stored. Give it a line in TAGS, in otree_cli/storage/tags.py.")


def class_of(tag: str) -> Any:
    """Only a class in the table is ever imported, whatever a file says."""
    return pkgutil.resolve_name(f"otree_cli.{TAGS[tag]}")
