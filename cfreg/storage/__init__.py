"""What users keep: how it is written, and how what earlier releases wrote is opened."""
