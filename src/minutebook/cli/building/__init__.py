"""From flags, configuration and what a session recorded, to models, tools, agents and teams."""
