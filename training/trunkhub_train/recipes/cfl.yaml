description: Cyclical focal loss, at ce-tiny's budget
extend: ce-tiny
method: cfl
