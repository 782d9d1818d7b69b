"""The fields that identify a report and its signer. Imports no numerical library, so that `--help` starts quickly."""

from dataclasses import dataclass

from ..errors import InputError
from ..options import OptionGroup, declare_option, get_options

MAX_FIELD_LENGTH = 120


@dataclass(frozen=True)
class SignatureBlock(OptionGroup):
    """The text of a report's heading and signature line. A field that is omitted is printed as a blank line.

    No field is read from the images, the user account or the clock.

    Parameters
    ----------
    case_label : str, optional
        Identifies the case, on every printed page.
    date : str or datetime.date, optional
        Date of the measurement, printed as given.
    operator : str, optional
        Who performed the measurement.
    signer : str, optional
        Name or role under the signature line.

    Examples
    --------
    >>> SignatureBlock("  Phantom A ", operator="").case_label
    'Phantom A'
    """

    case_label: str | None = declare_option(None, "identifies the case, on every printed page", str, ("TEXT",))
    date: str | None = declare_option(None, "date of the measurement, printed as given", str, ("TEXT",))
    operator: str | None = declare_option(None, "who performed the measurement", str, ("TEXT",))
    signer: str | None = declare_option(None, "name or role under the signature line", str, ("TEXT",))

    def __post_init__(self) -> None:
        for keyword in get_options(self):
            value = getattr(self, keyword)
            text = "" if value is None else " ".join(str(value).split())
            if len(text) > MAX_FIELD_LENGTH:
                raise InputError(
                    f"The option `{keyword}` has {len(text)} characters; expected at most {MAX_FIELD_LENGTH}."
                )
            object.__setattr__(self, keyword, text or None)
