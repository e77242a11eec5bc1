import random

from web.actors import IN_BROWSER

pytestmark = IN_BROWSER

RENDER = """async (texts) => {
    const { Markdown } = await import("./web/markdown/view.js");
    return texts.map((text) => document.body.appendChild(new Markdown(text).element).innerHTML
        .replace(/ (title|target|rel)="[^"]*"/g, ""));
}"""
EXAMPLES = {
    "a **b** *c* ~~d~~": "<p>a <strong>b</strong> <em>c</em> <del>d</del></p>",
    "***a*** *b **c** d*": "<p><em><strong>a</strong></em> <em>b <strong>c</strong> d</em></p>",
    r"snake_case_name 2 * 3 * 4 \*a\*": "<p>snake_case_name 2 * 3 * 4 *a*</p>",
    "`*a*` ``b ` c`` `d": "<p><code>*a*</code> <code>b ` c</code> `d</p>",
    "# A\r\nb\r\nc\r\n\r\n---": "<h3>A</h3><p>b<br>c</p><hr>",
    "```py\n<b>\n\n# c\n```\nd": "<pre><code>&lt;b&gt;\n\n# c</code></pre><p>d</p>",
    "3. a\n   - b\n\n4. c": (
        '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>'
    ),
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "|a|b|\n|-|-:|\n|1\\|2|3|": (
        '<div class="wide"><table><thead><tr><th>a</th><th class="right">b</th></tr></thead>'
        '<tbody><tr><td>1|2</td><td class="right">3</td></tr></tbody></table></div>'
    ),
    "[a](https://a.test/b_(c))": '<p><a href="https://a.test/b_(c)">a</a></p>',
    "(see https://a.test/b_c).": (
        '<p>(see <a href="https://a.test/b_c">https://a.test/b_c</a>).</p>'
    ),
    "[a](JavaScript:alert(1)) [b](data:text/html,c) [d](#key=e)": (
        "<p>[a](JavaScript:alert(1)) [b](data:text/html,c) [d](#key=e)</p>"
    ),
    "call handlers[0](event)": "<p>call handlers[0](event)</p>",
    "![a](https://a.test/b.png)": '<p><a href="https://a.test/b.png">[image] a</a></p>',
    "<img src=a onerror=alert(1)>": "<p>&lt;img src=a onerror=alert(1)&gt;</p>",
}


async def test_markdown_is_drawn_and_nothing_in_it_runs_or_loads(serve):
    page = await (await serve()).visit()
    assert await page.evaluate(RENDER, list(EXAMPLES)) == list(EXAMPLES.values())

    odd = ["[", "*a ", "> ", "- ", "`` `", "[a](", "|", "_a* ", "http://", "*a **b ", " "]
    drawn = await page.evaluate(RENDER, [f"{each * 20_000}end" for each in odd])
    assert all("end" in each for each in drawn)


async def test_text_that_comes_in_pieces_ends_up_as_it_would_whole(serve):
    bits = ["a", "b c", "\n", "\n", "\n\n", "\r\n", "- ", "1. ", "2", "  ", "> ", "```", "# ", "*"]
    bits += ["**", "`", "|a|b|\n", "|-|-|", "---", "[a](https://a.test)"]
    chance = random.Random(6)
    cases = [chance.choices(bits, k=40) for _ in range(150)]
    page = await (await serve()).visit()
    differing = await page.evaluate(
        """async (cases) => {
            const { Markdown } = await import("./web/markdown/view.js");
            return cases.map((bits) => bits.join("")).filter((text) => {
                const growing = new Markdown();
                for (const letter of text) growing.append(letter), growing.set(growing.text);
                return growing.element.innerHTML !== new Markdown(text).element.innerHTML;
            });
        }""",
        cases,
    )
    assert differing == []
