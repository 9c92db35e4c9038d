// Megabytes of DWARF and no global symbol, so that one object can be linked in many times.
#include <bits/stdc++.h>
[[gnu::used]] static std::size_t ballast(const std::string& text) { return text.size(); }
