"""From packets and socket samples to labelled timelines. Needs no privileges."""
