description: Mixup between domains, at ce-tiny's budget
extend: erm
mixup: {alpha: 0.2}  # CDL supplement, B5
