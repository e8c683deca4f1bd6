"""The lesson, its worksheet and the glossary."""
