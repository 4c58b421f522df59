; How threads share a kernel's tasks without Python; thread_pool.py is the other half.
;
; Each helper watches a mailbox, which holds 0, or a job that is offered to it, or that job + 1 while it works on it.
; Threads wait by yielding, so one that has real work gets the core.

%Job = type { ptr, ptr, i64, i64, i64, i64, ptr, i64, i64, i64, ptr }  ; as `Job` there
%Mailbox = type [16 x i64]  ; alone in its cache lines

declare i32 @YIELD()

; Take the next workspace, and then tasks until none is left or one fails.
define internal void @work(ptr %job) nounwind {
  %kernel = load ptr, ptr %job
  %words.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %phase.at = getelementptr %Job, ptr %job, i64 0, i32 2
  %next.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %stop.at = getelementptr %Job, ptr %job, i64 0, i32 4
  %step.at = getelementptr %Job, ptr %job, i64 0, i32 5
  %workspaces.at = getelementptr %Job, ptr %job, i64 0, i32 6
  %pitch.at = getelementptr %Job, ptr %job, i64 0, i32 7
  %taken.at = getelementptr %Job, ptr %job, i64 0, i32 8
  %failure.at = getelementptr %Job, ptr %job, i64 0, i32 9
  %report.at = getelementptr %Job, ptr %job, i64 0, i32 10
  %words = load ptr, ptr %words.at
  %phase = load i64, ptr %phase.at
  %stop = load i64, ptr %stop.at
  %step = load i64, ptr %step.at
  %workspaces = load ptr, ptr %workspaces.at
  %pitch = load i64, ptr %pitch.at
  %offset = atomicrmw add ptr %taken.at, i64 %pitch seq_cst
  %workspace = getelementptr i8, ptr %workspaces, i64 %offset
  br label %draw
draw:
  %start = atomicrmw add ptr %next.at, i64 %step seq_cst
  %exists = icmp slt i64 %start, %stop
  br i1 %exists, label %run, label %done
run:
  %beyond = add i64 %start, %step
  %end = call i64 @llvm.smin.i64(i64 %beyond, i64 %stop)
  %failure = call i64 %kernel(ptr %words, ptr %workspace, i64 %start, i64 %end, i64 %phase)
  %fine = icmp eq i64 %failure, 0
  br i1 %fine, label %draw, label %failed
failed:
  store atomic i64 %stop, ptr %next.at seq_cst, align 8
  %claim = cmpxchg ptr %failure.at, i64 0, i64 %failure seq_cst seq_cst
  %is_first = extractvalue { i64, i1 } %claim, 1
  br i1 %is_first, label %report, label %done
report:
  store ptr %workspace, ptr %report.at
  br label %done
done:
  ret void
}

; Offer the job to the first `helpers`, work on it, and return when none of them can touch it again.
define void @lead(ptr %job, ptr %mailboxes, i64 %helpers) nounwind {
start:
  %offer = ptrtoint ptr %job to i64
  %busy = add i64 %offer, 1
  br label %posting
posting:
  %posted = phi i64 [ 0, %start ], [ %posted.next, %post ]
  %more = icmp slt i64 %posted, %helpers
  br i1 %more, label %post, label %work
post:
  %box = getelementptr %Mailbox, ptr %mailboxes, i64 %posted
  cmpxchg ptr %box, i64 0, i64 %offer seq_cst seq_cst
  %posted.next = add i64 %posted, 1
  br label %posting
work:
  call void @work(ptr %job)
  br label %closing
closing:
  %closed = phi i64 [ 0, %work ], [ %closed, %wait ], [ %closed.next, %close ]
  %open = icmp slt i64 %closed, %helpers
  br i1 %open, label %close, label %done
close:
  %again = getelementptr %Mailbox, ptr %mailboxes, i64 %closed
  %withdrawal = cmpxchg ptr %again, i64 %offer, i64 0 seq_cst seq_cst
  %found = extractvalue { i64, i1 } %withdrawal, 0
  %is_busy = icmp eq i64 %found, %busy
  %closed.next = add i64 %closed, 1
  br i1 %is_busy, label %wait, label %closing
wait:
  call i32 @YIELD()
  br label %closing
done:
  ret void
}

; Work on each job that is offered, and return after `patience` looks in a row that find none.
define void @follow(ptr %mailboxes, i64 %number, i64 %patience) nounwind {
start:
  %box = getelementptr %Mailbox, ptr %mailboxes, i64 %number
  br label %look
look:
  %left = phi i64 [ %patience, %start ], [ %fewer, %wait ], [ %patience, %work ], [ %left, %accept ]
  %offer = load atomic i64, ptr %box seq_cst, align 8
  %is_empty = icmp eq i64 %offer, 0
  br i1 %is_empty, label %wait, label %accept
wait:
  call i32 @YIELD()
  %fewer = sub i64 %left, 1
  %is_patient = icmp sgt i64 %fewer, 0
  br i1 %is_patient, label %look, label %done
accept:
  %busy = add i64 %offer, 1
  %claim = cmpxchg ptr %box, i64 %offer, i64 %busy seq_cst seq_cst
  %is_mine = extractvalue { i64, i1 } %claim, 1
  br i1 %is_mine, label %work, label %look
work:
  %job = inttoptr i64 %offer to ptr
  call void @work(ptr %job)
  store atomic i64 0, ptr %box seq_cst, align 8
  br label %look
done:
  ret void
}

declare i64 @llvm.smin.i64(i64, i64)
