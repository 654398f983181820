"""Holds a whole training step to `max_peak`.

The first steps run each graph at its leanest plan, since the graphs after it are not known yet. One
of them is measured (`timeline`). The library then shares the limit among the graphs (`plans`), and
those whose plan has changed are compiled again, guarded by the sizes at which they fit (`sizes`).
The new plan is measured too. `Limit` in `control` drives all this.
"""
