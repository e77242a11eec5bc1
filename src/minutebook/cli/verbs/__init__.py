"""The verbs and their options. Each imports its work when it is called, so that help is quick."""

import click

from minutebook.cli.verbs import coding, rooms, serving, settings, stored, talking


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="minutebook", message="%(package)s %(version)s")
def minutebook() -> None:
    """Run LLM agents that never lose their place.

    Start with: minutebook ask "Why is the sky blue?"
    """


for group in talking, stored, settings, rooms, coding, serving:
    for verb in group.VERBS:
        minutebook.add_command(verb)
