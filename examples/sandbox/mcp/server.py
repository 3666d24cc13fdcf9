from mcp.server import MCPServer

server = MCPServer("maths")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.resource("constants://answer")
def answer() -> str:
    """The sum to expect."""
    return "42"


@server.prompt()
def report(total: str) -> str:
    """How to report a sum."""
    return f"Say only: It is {total}."


server.run()
