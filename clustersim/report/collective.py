"""A collective's times in nccl-tests' columns and units."""

from rich.text import Text

from clustersim.report.terminal import print_report, table_of
from clustersim.report.wording import printable
from clustersim.studies.collective import CollectiveResult


def title(result: CollectiveResult) -> str:
    return printable(f"{result.op} on {result.gpus:,} GPUs of {result.topology}")


def rows(result: CollectiveResult) -> list[dict[str, str]]:
    return [
        {
            "size (B)": f"{row.bytes:,.0f}",
            "time (us)": f"{row.time_s * 1e6:,.1f}",
            "algbw (GB/s)": f"{row.algbw_gb_per_s:,.2f}",
            "busbw (GB/s)": f"{row.busbw_gb_per_s:,.2f}",
            "algorithm": row.algorithm,
        }
        for row in result.rows
    ]


def print_collective(result: CollectiveResult) -> None:
    table = table_of(rows(result), ["algorithm"], stress="busbw (GB/s)")
    warnings = (Text(printable(f"warning: {each}"), "yellow") for each in result.warnings)
    print_report(Text(title(result), "bold"), table, *warnings)
