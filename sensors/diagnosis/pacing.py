"""How often a record that keeps changing is sent."""

MIN_SECONDS = 5.0
AGE_SHARE = 0.05


class RecordPace:
    """Less often as the job grows older, and always when there is news."""

    def __init__(self) -> None:
        self._due_age = 0.0
        self._news: object = None

    def due(self, age: float, news: object = None) -> bool:
        """`news` is whatever must go at once when it changes."""
        if age < self._due_age and news == self._news:
            return False
        self._due_age, self._news = age + max(MIN_SECONDS, AGE_SHARE * age), news
        return True
