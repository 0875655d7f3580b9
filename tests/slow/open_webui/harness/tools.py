"""Uploaded to Open WebUI as a workspace tool. It touches no network."""


class Tools:
    def find_city(self, name: str) -> str:
        """Find a city's code."""
        return name[:3].upper()

    def get_forecast(self, code: str, day: str) -> str:
        """Get the forecast for a city code."""
        return "Rain, 14 °C" if day == "Saturday" else "Sunny, 19 °C"

    def fetch_url(self, url: str) -> str:  # Open WebUI cites the results of a tool with this name
        """Read a web page."""
        return "Tram 28 runs every 12 minutes." if "timetable" in url else "A ticket costs €3.20 on board."
