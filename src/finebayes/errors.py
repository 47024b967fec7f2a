"""What finebayes raises and warns of. A message names the place, the cause and the fix."""


class FinebayesError(Exception):
    """Input that finebayes cannot answer."""


class ModelError(FinebayesError):
    """A fault in a model or in its file."""


class UndefinedValueError(ModelError):
    """A formula or a parameter leaves its domain too often to ignore."""


class EvidenceError(FinebayesError):
    """A fault in the evidence."""


class ImpossibleEvidenceError(EvidenceError):
    """Evidence that the supports of the model rule out."""


class QueryError(FinebayesError):
    """A fault in a question: its targets, options or arguments."""


class UnsuitedError(QueryError):
    """A method cannot take a query: it would pass the memory budget, or lacks a construct."""


class ConvergenceWarning(UserWarning):
    """An answer did not reach the accuracy asked for."""
