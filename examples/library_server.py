"""A small MCP server, which research.py starts. Its towns are made up."""

from mcp.server import MCPServer

PAGES = {
    "aldmere-transport": "Aldmere has two tram lines, and trains to the capital every 20 minutes.",
    "aldmere-rents": "A two-room flat in Aldmere costs 1,400 a month, 9% more than last year.",
    "brockfield-transport": "Brockfield has buses until 19:00, and no station.",
    "brockfield-rents": "A two-room flat in Brockfield costs 750 a month, as it did last year.",
}

server = MCPServer("library")


@server.tool()
def search(word: str) -> list[str]:
    """Find the titles of the pages that have a word."""
    return [title for title, text in PAGES.items() if word.lower() in f"{title} {text}".lower()]


@server.tool()
def read(title: str) -> str:
    """Read a page."""
    return PAGES.get(title, "There is no such page.")


server.run()
