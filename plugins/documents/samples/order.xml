<?xml version="1.0" encoding="UTF-8"?>
<order><part>brass elbow joint</part><count>12</count></order>
