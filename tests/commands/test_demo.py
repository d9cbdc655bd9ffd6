from pathlib import Path


def test_simulated_files_train_and_score(cli):
    files = cli("simulate", "world", "--days", 12, "--rows-per-day", 600, "--json").json
    assert "card_count_7d" in cli("train", files["train"], "--json").json["features"]
    scored = cli("score", "world/transactions", "--json").json
    assert len(scored["batches"]) == 6
    assert 0 < scored["flagged"] < scored["scored"] == scored["rows"]


def test_demo_never_deletes_a_folder_that_it_did_not_make(cli, trained):
    assert "folder of its own" in cli("demo", "--workspace", trained, status=1).error
    assert Path(trained, "models/v1/booster.json").exists()
