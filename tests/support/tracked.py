"""A workspace's MLflow store, as MLflow's own client sees it, and a run's rows."""

from urllib.parse import quote


def tracking_client(folder):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{quote(str(folder / 'mlflow.db'))}")


def tracked_runs(folder):
    client = tracking_client(folder)
    return list(client.search_runs([experiment.experiment_id for experiment in client.search_experiments()]))


def rows(run, table, **where):
    """Return those of a run's rows that have these values."""
    return [row for row in run.table(table).to_pylist() if where.items() <= row.items()]
