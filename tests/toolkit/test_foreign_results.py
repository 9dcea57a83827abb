"""Results from the libraries that backends use. None is `ok` with its content missing."""

import json
import sqlite3
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy
import pandas
import polars
import pyarrow
import pytest
import sqlalchemy
from pydantic import BaseModel, Field, TypeAdapter
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from agentloop import tool
from agentloop.testing import call
from agentloop.toolkit.redaction import Redactor
from agentloop.toolkit.results import Unshowable, as_data
from agentloop.toolkit.signatures import ANYTHING
from tests.loop.kit import scripted

SALES = pandas.DataFrame({"city": ["Oslo", "Lima", "Oslo"], "cents": [100, 900, 50]})
ROWS = SALES.to_dict("records")


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    password: Mapped[str]


class Shown(BaseModel):
    name: str


class Parcel(BaseModel):
    sent: datetime | None
    code: str = Field("hunter2", exclude=True)


@dataclass
class Box:
    content: object


def shown(value, declared=None):
    return json.loads(as_data(value, TypeAdapter(declared) if declared else ANYTHING, Redactor((), ()), 10_000)[0])


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (SALES, ROWS),
        (SALES[SALES.cents < 99], [{"index": 2, "city": "Oslo", "cents": 50}]),
        (SALES.groupby("city").sum(), [{"city": "Lima", "cents": 900}, {"city": "Oslo", "cents": 150}]),
        (SALES[:1].groupby("city").agg(["min", "max"]), [{"city": "Oslo", "cents.min": 100, "cents.max": 100}]),
        (SALES[:1].set_index("city", drop=False), [{"city": "Oslo", "city_": "Oslo", "cents": 100}]),
        (SALES.groupby("city").cents.sum(), {"Lima": 900, "Oslo": 150}),
        (SALES[:1].groupby(["city", "cents"]).size(), [{"city": "Oslo", "cents": 100, "value": 1}]),
        (SALES.set_index("city").cents, ROWS),
        (SALES.cents, [100, 900, 50]),
        (
            pandas.DataFrame({"on": pandas.to_datetime(["2027-01-02", None])}),
            [{"on": "2027-01-02T00:00:00"}, {"on": None}],
        ),
        (
            [pandas.NaT, pandas.NA, Box(pandas.NaT), Parcel(sent=pandas.NaT)],
            [None, None, {"content": None}, {"sent": None}],
        ),
        (numpy.array(["2027-01-02", "NaT"], "datetime64[ns]"), ["2027-01-02T00:00:00.000000000", None]),
        ([numpy.timedelta64(5, "ns"), numpy.timedelta64(2, "D")], ["5 nanoseconds", "P2D"]),
        (numpy.array([(1, 2.5)], [("id", int), ("kg", float)]), [{"id": 1, "kg": 2.5}]),
        ({numpy.int64(1): numpy.eye(1)}, {"1": [[1.0]]}),
        (polars.DataFrame(ROWS), ROWS),
        (polars.DataFrame(ROWS).lazy(), ROWS),
        (polars.Series(range(100)), list(range(100))),
        (pyarrow.Table.from_pylist(ROWS), ROWS),
        ([pyarrow.array([1, None]), pyarrow.scalar(2)], [[1, None], 2]),
        ([range(2), {"a": 1}.keys(), KeyError("a")], [[0, 1], ["a"], "'a'"]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_tables_and_arrays_keep_their_labels_and_values(value, data):
    assert shown(value) == data


@pytest.fixture
def session():
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.add(User(id=1, name="Ada", password="hunter2"))
        session.commit()
        yield session
    engine.dispose()


def test_rows_keep_every_column(session):
    both = "SELECT 1 AS id, 2 AS id"
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row

    assert shown(database.execute(both)) == shown(session.execute(sqlalchemy.text(both))) == [{"id": 1, "id_": 2}]
    assert shown({"users": Box(session.query(User.name))}) == {"users": {"content": [{"name": "Ada"}]}}
    assert shown(session.execute(sqlalchemy.select(User.name)).mappings().all()) == [{"name": "Ada"}]


def test_an_orm_object_shows_the_declared_fields_even_once_it_has_expired(session):
    user = session.get(User, 1)
    session.expire_all()
    assert shown(user, Shown) == {"name": "Ada"}
    session.expire_all()
    assert shown([user], list[Shown]) == shown(session.query(User), list[Shown]) == [{"name": "Ada"}]


class Broken:
    def __iter__(self):
        raise OSError("hunter2")


@pytest.mark.parametrize(
    ("value", "declared", "words"),
    [
        ([User(password="hunter2")], None, r"the User at result\[0\] has no form"),
        ({"hunter2@example.com": Box(SimpleNamespace(pin="hunter2"))}, None, r"SimpleNamespace at result\.\*\.content"),
        ({object(): 1}, None, "the object at a key of result"),
        ({"rows": Broken()}, None, r"the Broken at result.rows could not be read \(OSError\)"),
        (SimpleNamespace(pin="hunter2"), Shown, "SimpleNamespace is not of the tool's declared return type"),
    ],
)
def test_what_can_not_be_shown_is_named_with_its_place_and_without_its_content(value, declared, words):
    with pytest.raises(Unshowable, match=words) as raised:
        shown(value, declared)
    assert "hunter2" not in str(raised.value)


async def test_a_write_whose_result_can_not_be_read_has_still_taken_effect():
    pay = tool(lambda: [Broken()], effect="write", name="pay", clean_errors=[OSError])
    with scripted(call("pay"), "Paid.", tools=[pay]) as (agent, _):
        (made,) = (await agent.run("Pay")).calls
    assert made.status == "ok" and "It took effect" in made.result["hint"]


def test_django_querysets_are_read_in_the_tools_thread_at_any_depth(tmp_path):
    """In a process of its own, since Django's settings are global."""
    command = [sys.executable, str(Path(__file__).with_name("django_shop.py")), str(tmp_path / "shop.db")]
    results = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)

    assert results == {
        "rows": [{"state": "shipped"}],
        "nested": {"page": [{"orders": ["shipped"]}]},
        "declared": [{"state": "shipped"}],
        "objects": "error",
        "manager": "error",
    }
