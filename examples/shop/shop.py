"""A small shop that tells Restock about its changes. README.md shows how to run it."""

import os
import sys
from decimal import Decimal

from sqlalchemy import ForeignKey, Numeric, String, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker

from restock_client import Publisher, Tracked, track


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customer"

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(String(200))


class Invoice(Base):
    __tablename__ = "invoice"

    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customer.id"))
    customer: Mapped[Customer] = relationship()
    lines: Mapped[list["InvoiceLine"]] = relationship(cascade="all, delete-orphan")


class InvoiceLine(Base):
    __tablename__ = "invoice_line"

    id: Mapped[int] = mapped_column(primary_key=True)
    invoice_id: Mapped[int] = mapped_column(ForeignKey("invoice.id"), index=True)
    item: Mapped[str] = mapped_column(String(200))
    price: Mapped[Decimal] = mapped_column(Numeric(10, 2))


# The variables that override restock.toml for the service do the same here.
engine = create_engine(os.environ.get("RESTOCK_SOURCE__URL", "sqlite:///shop.db"))
servers = os.environ.get("RESTOCK_KAFKA__BOOTSTRAP_SERVERS", "localhost:9092")
prefix = os.environ.get("RESTOCK_KAFKA__PREFIX", "restock")
Session = sessionmaker(engine)

publisher = Publisher(servers, prefix=prefix)
track(Session, publisher, types=[Customer, Tracked(Invoice, children=[Invoice.lines])])


def trade() -> None:
    with Session() as session:
        tea = InvoiceLine(item="Tea", price=Decimal("4.50"))
        invoice = Invoice(customer=Customer(email="buyer@example.com"), lines=[tea])
        session.add(invoice)
        session.commit()  # Announces the customer and the invoice.

        invoice.lines.append(InvoiceLine(item="Teapot", price=Decimal("19.00")))
        session.commit()  # Announces the invoice, whose document holds its lines.

        session.delete(invoice)
        session.flush()
        session.rollback()  # Announces nothing.

        print(f"Saved invoice {invoice.id}. Try: restock get invoice {invoice.id}")


if __name__ == "__main__":
    Base.metadata.create_all(engine)
    if sys.argv[1:] != ["--tables-only"]:
        trade()
    publisher.close()  # Exit would flush too, but this raises if a change was not delivered.
