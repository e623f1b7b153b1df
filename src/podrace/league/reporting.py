from podrace.league.league import League

role_statistics = League.role_statistics  # SHIM
alarms = League.alarms  # SHIM
summary = League._summary  # SHIM
tables = League._tables  # SHIM
