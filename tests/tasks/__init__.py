from pathlib import Path

from rasteer_core.tasks.files import task_from
from rasteer_core.tasks.tables import MAX_ROWS, read_table

DATA = Path(__file__).parents[1] / "data" / "tasks"


def parse_task(data, name, max_rows=MAX_ROWS, **options):
    """As the upload dialog reads a file."""
    return task_from(read_table(data, name, max_rows), max_rows=max_rows, **options)
