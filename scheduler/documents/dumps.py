"""The output of `kubectl cluster-info dump`, which has containers' logs between its lists."""

import logging

log = logging.getLogger(__name__)

_START, _END = "\n==== START logs for ", "==== END logs for "


def without_logs(data: bytearray, encoding: str) -> bytearray:
    """Each log gives way to its line breaks, so that errors keep their lines. It is cut as bytes, which may be any."""

    def encoded(text: str) -> bytes:
        return text.encode(encoding)[len("".encode(encoding)) :]  # Less the byte order mark.

    opening, closing, newline = encoded(_START), encoded(_END), encoded("\n")
    kept, position = bytearray(), 0
    while (start := data.find(opening, position)) >= 0:
        subject_at = start + len(opening)
        subject = data[subject_at : data.find(encoded(" ===="), subject_at)] + encoded(" ====")
        if (end := data.find(closing + subject, subject_at)) < 0:
            end = len(data)  # The dump was interrupted.
        kept += data[position:start] + newline * data.count(newline, start, end)
        position = end + len(closing + subject)
    if not position:
        return data
    log.warning(
        "`kubectl cluster-info dump` leaves out StatefulSets, Jobs and storage, and without --all-namespaces most "
        "pods too, so nodes may look emptier than they are"
    )
    return kept + data[position:]
