"""Generates documents with the libraries that applications make them with. Each ends with the same phrase."""

import csv
import datetime
import random
import zipfile
from collections.abc import Callable
from email.message import EmailMessage
from pathlib import Path

import docx
import openpyxl
import pptx
from reportlab.pdfbase import pdfmetrics, ttfonts
from reportlab.pdfgen import canvas

PHRASE = "brass elbow joint"
WORDS = [
    *("pipe", "valve", "flange", "gasket", "pressure", "copper", "steel", "thread", "delivery", "invoice", "yard"),
    *("the", "of", "and", "with", "for", "is", "was", "ordered", "measured", "replaced", "inspected", "café", "Zürich"),
]


def sentence(chance: random.Random, words: int = 12) -> str:
    return " ".join(chance.choices(WORDS, k=words)).capitalize() + "."


def paragraphs(chance: random.Random, count: int = 12) -> list[str]:
    return [*(" ".join(sentence(chance) for _ in range(4)) for _ in range(count)), PHRASE]


def rows(chance: random.Random, count: int) -> list[list[object]]:
    def row(number: int) -> list[object]:
        day = datetime.date(2024, 1, 1) + datetime.timedelta(chance.randrange(1000))
        price = chance.randrange(10**6) / 100
        return [number, chance.choice(WORDS), sentence(chance, 4), day, price, chance.randrange(500)]

    return [*map(row, range(count)), [count, PHRASE]]


def write_pdf(path: Path, chance: random.Random, pages: int = 2) -> None:
    pdfmetrics.registerFont(ttfonts.TTFont("Vera", "Vera.ttf"))
    document = canvas.Canvas(str(path))
    for page in range(1, pages + 1):
        document.setFont("Helvetica-Bold", 16)
        document.drawString(60, 790, f"Section {page}")
        text = document.beginText(60, 760)
        text.setFont("Vera", 10)
        text.textLines([*(sentence(chance) for _ in range(50)), PHRASE if page == pages else ""])
        document.drawText(text)
        document.showPage()
    document.save()


def write_docx(path: Path, chance: random.Random) -> None:
    document = docx.Document()
    document.add_heading(sentence(chance, 3))
    for cells in document.add_table(5, 4).rows:
        for cell in cells.cells:
            cell.text = chance.choice(WORDS)
    for paragraph in paragraphs(chance):
        document.add_paragraph(paragraph)
    document.save(str(path))


def write_xlsx(path: Path, chance: random.Random, count: int = 60) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Stock")
    for row in rows(chance, count):
        sheet.append(row)
    book.save(path)


def write_pptx(path: Path, chance: random.Random) -> None:
    deck = pptx.Presentation()
    for paragraph in paragraphs(chance, 4):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text = sentence(chance, 3)
        slide.placeholders[1].text = paragraph
    deck.save(str(path))


def write_odt(path: Path, chance: random.Random) -> None:
    spaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "text"))
    body = "".join(f"<text:p>{paragraph}</text:p>" for paragraph in paragraphs(chance))
    content = f"<office:body><office:text>{body}</office:text></office:body>"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("mimetype", "application/vnd.oasis.opendocument.text", zipfile.ZIP_STORED)
        package.writestr("content.xml", f"<office:document-content {spaces}>{content}</office:document-content>")


def write_html(path: Path, chance: random.Random) -> None:
    body = "".join(f'<p><a href="/parts">Parts</a> {paragraph}</p>\n' for paragraph in paragraphs(chance))
    head = '<meta charset="utf-8"><title>Stock</title>'
    path.write_text(f"<!DOCTYPE html><html><head>{head}</head><body><h1>Stock</h1>{body}</body></html>", "utf-8")


def write_rtf(path: Path, chance: random.Random) -> None:
    body = "".join(rf"\pard {paragraph}\par " for paragraph in paragraphs(chance))
    body = "".join(letter if letter.isascii() else rf"\'{ord(letter):x}" for letter in body)
    path.write_text(r"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0 Arial;}}" + body + "}")


def write_mail(path: Path, chance: random.Random) -> None:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "sales@example.com", "yard@example.com", sentence(chance, 4)
    message.set_content("\n\n".join(paragraphs(chance, 4)))
    message.add_attachment("\n".join(paragraphs(chance, 4)), filename="terms.txt")
    path.write_bytes(bytes(message))


def write_csv(path: Path, chance: random.Random) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows(chance, 60))


def write_text(path: Path, chance: random.Random) -> None:
    path.write_text("\n\n".join(paragraphs(chance)), "utf-8")


WRITERS: dict[str, Callable[[Path, random.Random], None]] = {
    "pdf": write_pdf,
    "docx": write_docx,
    "xlsx": write_xlsx,
    "pptx": write_pptx,
    "odt": write_odt,
    "html": write_html,
    "rtf": write_rtf,
    "eml": write_mail,
    "csv": write_csv,
    "txt": write_text,
}
