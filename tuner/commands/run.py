"""`tuner run`: one run, and its report."""

from tuner.commands import cache, reports
from tuner.commands.reports import pages
from tuner.core.result import Result
from tuner.session import run as running
from tuner.session.options import Options


def run(options: Options) -> Result:
    reports.check(options.output)
    pages.import_ahead()
    result = running.run(options).model_copy(update={"report": str((options.output / reports.PAGE).resolve())})
    reports.save(result, options.output)
    reports.write(result.parts, options.output)
    cache.trim()
    return result
