"""What `logging.getLogger("ringloader")` hears."""

import logging

import pytest
import torch

from parity import compare
from ringloader import DataLoader
from ringloader._plan import planner


def messages(log, level):
    return [record.getMessage() for record in log.records if record.levelno == level]


def test_the_path_and_its_reason_are_logged_when_they_change(log):
    loader = DataLoader(torch.arange(4), 2)
    assert len([*loader, *loader]) == 4
    loader.collate_fn = id
    assert len([*loader, *loader]) == 4
    native, python = messages(log, logging.INFO)
    assert native.startswith("native: ")
    assert python.startswith("python: ")
    assert "the collate_fn id calls id" in python


def test_a_batch_that_is_made_again_is_logged_with_its_exception(log):
    loader = DataLoader(torch.arange(4), batch_sampler=[[0, 9]])
    with pytest.raises(IndexError):
        list(loader)
    assert {r.exc_info[0] for r in log.records if r.levelno == logging.DEBUG} == {IndexError}


@pytest.mark.falls_back
@pytest.mark.usefixtures("without_scripts")
def test_a_bug_of_ours_is_logged_with_its_traceback_and_costs_only_speed(log, monkeypatch):
    monkeypatch.setattr(planner, "Collation", lambda *_: 1 / 0)
    compare(torch.arange(4), path="python", batch_size=2)
    assert "an unexpected ZeroDivisionError" in messages(log, logging.DEBUG)[0]
    assert "1 / 0" in log.text
