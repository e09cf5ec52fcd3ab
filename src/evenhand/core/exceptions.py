"""The exceptions and the warning that Evenhand raises for invalid or doubtful input."""


class InputError(ValueError):
    """Invalid input. The message names the cause and the likely fix, and is shown to the user.

    It is a subclass of `ValueError`.

    Examples
    --------
    >>> import evenhand
    >>> try:
    ...     evenhand.load_study("unknown")
    ... except evenhand.InputError as error:
    ...     print(error)
    There is no study 'unknown'. Choose from ...
    """


class ParameterError(InputError):
    """A block of parameters failed validation. The message names each invalid key."""


class TaskError(InputError):
    """A setting is valid in itself, but does not apply to the task. The message names it."""


class EvenhandWarning(UserWarning):
    """A condition that does not prevent a result, but affects how to interpret it.

    It is a subclass of `UserWarning`.

    Examples
    --------
    >>> import warnings
    >>> import evenhand
    >>> with warnings.catch_warnings(action="error", category=evenhand.EvenhandWarning):
    ...     encoder = evenhand.TableEncoder().fit([[1.0], [2.0], [3.0]])
    ...     encoder.transform([[float("nan")], [2.0], [3.0]])
    Traceback (most recent call last):
    evenhand.core.exceptions.EvenhandWarning: ...
    """
